"""The source graph becomes values: no names, no control edges, and one spelling for each kind of op."""
