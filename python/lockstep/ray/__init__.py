"""Replicas on Ray Serve. `lockstep-ray` starts them, and lockstep.ray.app has the application.

Nothing here imports Ray, which reads its settings from the environment as it is imported.
"""
