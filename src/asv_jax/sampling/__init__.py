"""Collects samples: builds share rounds of fresh processes until each comparison has a verdict."""
