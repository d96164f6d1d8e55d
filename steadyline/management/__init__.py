"""Django looks here for Steadyline's commands."""
