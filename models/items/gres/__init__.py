"""GReS, the graph and tree network of the paper."""
