version: 1
name: demo
