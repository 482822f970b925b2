version: 1
name: magazine
