stack: notes
resources:
  memo: { kind: "notes:index:Note", spec: { text: kept },  }
