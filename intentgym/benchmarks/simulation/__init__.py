"""Rollouts of a task and an agent, compiled or stepped from Python."""
