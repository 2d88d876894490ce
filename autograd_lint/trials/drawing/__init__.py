"""The numbers behind the pictures of the HTML report. The worker computes them from a record, only on request."""
