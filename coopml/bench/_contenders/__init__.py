"""coopml and its peers."""
