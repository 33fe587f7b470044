"""Presentation of estimates and findings: text, reports, charts and the dashboard."""
