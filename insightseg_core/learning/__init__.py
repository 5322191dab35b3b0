"""How corrections become changed masks. Nothing here knows the store or a Worker.

`gathering` turns one episode into `evidence`. `training` weighs the evidence of many. `selection` fits each source of
regions to it (`detector/`, `pixels/`) and chooses among them on held-out episodes. `sources` says what a source is.

Thresholds stand at the top of the module that uses them. Unless a comment gives another origin, they were chosen by
cross-validation on the teach sets of docs/benchmarks.md.
"""
