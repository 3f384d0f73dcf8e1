"""Feedback control in an identified model: an observer, MPC and PID, and their tuning."""
