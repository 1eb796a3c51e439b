"""Faults in real vLLM, and in the way to it, behind the router."""
