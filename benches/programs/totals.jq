# Sums the orders of each city.
group_by(.city)
| map({
    city: .[0].city,
    total: ([.[].items[].price] | add),
    words: ([.[].note | split(" ")[]] | unique | length)
  })
