"""The sources of cases: an asv suite, or a user's file in a sandboxed view of its project."""
