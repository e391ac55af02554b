"""One module for each framework. Only its user imports it, and it imports only that framework."""
