"""Pyro handlers that sum out discrete sites. They know ``models.protocol``, and no model."""
