"""Rego policies, evaluated by Open Policy Agent: its binary, or a server."""
