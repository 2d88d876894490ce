"""The evaluator: what each expression may be, and under which condition. It records what happens as events."""
