"""The default estimator: small neural networks and a simple estimator, around an I-projection.

Each interval runs `faults.screen_links`, `proposal.compute_proposal`, the `mixture` with the
`profile`, the projection and `update.update_flow_state`. Every constant in `flow_state`, `proposal`
and `update` is part of the trained model, so changing one requires new parameters.
"""
