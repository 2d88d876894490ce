"""The hooks, and the record of a call. They judge nothing: they tell observers what happens."""
