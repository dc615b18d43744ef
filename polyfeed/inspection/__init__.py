"""What ``polyfeed check`` and ``polyfeed show`` do. Internal: these names may change."""
