apiVersion: v2
name: dalsegno
description: A training control plane for audio, music and video models
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
