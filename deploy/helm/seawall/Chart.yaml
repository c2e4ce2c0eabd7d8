apiVersion: v2
name: seawall
description: Seawall as its own tier in front of an HTTP API
type: application
version: 0.1.0
appVersion: 0.1.0
