#let blocks = json(bytes(sys.inputs.blocks))

#set document(title: blocks.first().title)
#set page(paper: "a4", margin: 2cm, numbering: "1")
#set text(font: "Libertinus Serif", size: 10pt, ligatures: false)
#show heading.where(level: 1): set text(size: 17pt)
#show heading.where(level: 1): set block(below: 1em)
#show heading.where(level: 2): set text(size: 12pt)
#show heading.where(level: 2): set block(above: 1.6em, below: 0.8em)

#let note(body) = block(spacing: 0.6em, text(size: 8.5pt, fill: luma(60), body))

#let cell(value) = {
  if value.best { strong(value.text) } else if value.absent { text(fill: luma(110), value.text) } else { value.text }
}

#let header(column) = {
  strong(column.title)
  if column.unit != "" { linebreak() + text(size: 0.9em, "(" + column.unit + ")") }
}

#let rules(columns) = {
  let count = columns.first().cells.len()
  let wide = columns.len() > 7
  set text(size: if wide { 8.5pt } else { 9.5pt })
  table(
    columns: columns.map(column => {
      if not (wide and column.numeric) { auto } else if column.cells.any(c => c.absent) { 6.6em } else { 5.3em }
    }),
    column-gutter: if columns.any(column => column.numeric) { 1fr } else { 0pt },
    align: (x, y) => (if columns.at(x).numeric { right } else { left }) + top,
    stroke: none,
    inset: (x: if wide { 3pt } else { 5pt }, y: 3.5pt),
    table.header(table.hline(stroke: 0.8pt), ..columns.map(header), table.hline(stroke: 0.4pt)),
    ..range(count).map(row => columns.map(column => cell(column.cells.at(row)))).flatten(),
    table.hline(stroke: 0.8pt),
  )
}

#for (index, item) in blocks.enumerate() {
  if item.kind == "Table" {
    block(breakable: item.columns.first().cells.len() > 20, above: 1.8em, {
      heading(level: if index == 0 { 1 } else { 2 }, item.title)
      block(below: 0.9em, rules(item.columns))
      item.notes.map(note).join()
    })
  } else if item.kind == "Figure" {
    block(breakable: false, above: 1.8em, {
      layout(page => {
        let chart = image(bytes(item.svg), format: "svg", width: page.width)
        if measure(chart).height < 23cm { chart } else { image(bytes(item.svg), format: "svg", height: 23cm) }
      })
      note(item.caption)
    })
  } else {
    block(breakable: false, above: 1.4em, {
      item.purpose
      block(fill: luma(243), inset: 7pt, width: 100%, above: 0.6em, raw(item.text))
    })
  }
}
