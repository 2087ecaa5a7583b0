"""The `Task` and `Application` interfaces, what builds, loads and runs them, and a package for each built-in job."""
