"""The product beside the floor and today's usual way. docs/performance.md has the results."""
