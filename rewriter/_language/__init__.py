"""The pattern language behind `rewriter.patterns`. It knows equations, and nothing of graphs."""
