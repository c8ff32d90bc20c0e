"""From a subject, through its profile and the checks, to a verdict."""
