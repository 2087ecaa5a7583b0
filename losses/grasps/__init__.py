"""The loss of the grasp task: Hungarian matching, the matches that later stages keep, and the terms."""
