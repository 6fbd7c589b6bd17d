"""What a user can ask of a project, written once for every front end."""
