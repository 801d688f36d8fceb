"""From a program as its author wrote it to one without discrete sites or ``pyro.param``."""
