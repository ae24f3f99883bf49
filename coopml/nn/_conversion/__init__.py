"""Networks from other libraries, and to shaders."""
