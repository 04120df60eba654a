"""Plans, admits, submits and retires directives. See docs/architecture.md."""
