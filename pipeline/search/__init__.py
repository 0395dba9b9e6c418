"""`pipeline search`: the moments in footage at which something is seen."""
