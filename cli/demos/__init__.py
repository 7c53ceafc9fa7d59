"""The examples that `phasegate demo` plays."""
