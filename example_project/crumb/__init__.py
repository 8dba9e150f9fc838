"""Crumb, a bakery's support bot."""
