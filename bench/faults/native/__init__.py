"""Faults in a fleet of Lockstep's own workers."""
