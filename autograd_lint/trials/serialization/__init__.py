"""Writing a call to a file as it is at that moment, and building it again in another process.

What can be imported there is named, and the state that its code reads is stored beside the name. What a script, a
notebook or a function defines is stored whole, by cloudpickle. Anything that cannot be stored becomes a `Missing`,
which stops only the replays that use it.
"""
