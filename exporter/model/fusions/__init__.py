"""Ways to combine the phases other than the uniform mean. See docs/reference/method.md."""
