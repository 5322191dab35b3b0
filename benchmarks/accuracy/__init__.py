"""How much of an annotator's work memory removes, beside the stateless peer."""
