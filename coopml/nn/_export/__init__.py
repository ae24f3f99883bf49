"""Networks as source and bytes, for a user's own renderer."""
