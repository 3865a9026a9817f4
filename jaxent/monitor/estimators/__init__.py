"""The estimators of flows, and the projection that they share."""
