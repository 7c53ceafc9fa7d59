"""A blueprint's `rehearsal` section, and the throwaway copy that it describes."""
