names:
  0: "Person"
