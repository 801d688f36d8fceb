// A report answers the page's questions from its own content, as the server does from the run.

const fromReport = {
  images(photo, _, side) {
    const whole = { width: photo.size[0], height: photo.size[1], preserveAspectRatio: "none" };
    const original = side > 1000 && photo.link
      && make("image", { ...whole, href: photo.link, opacity: 0, load: () => original.setAttribute("opacity", 1) });
    return [photo.copy && make("image", { ...whole, href: `data:image/jpeg;base64,${photo.copy}` }), original];
  },

  lists: {
    all: () => true,
    complete: (photo) => photo.complete,
    nothing: (photo) => !photo.complete && !photo.items.some(counts),
  },

  members(category) {
    const ids = overview.categories.filter((each) => each.root === category).map((each) => each.id);
    return content.photos.flatMap((photo) =>
      photo.items.filter((item) => ids.includes(item.category)).map((item) => ({ photo, item })));
  },

  async ask(name, { category, section, list, count, keys } = {}) {
    const first = (tiles) => ({ total: tiles.length, tiles: tiles.slice(0, count) });
    if (name === "photos") return { photos: content.photos.filter((photo) => keys.includes(photo.key)) };
    if (name === "list") return first(content.photos.filter(this.lists[list]).map((photo) => ({ photo })));
    if (name === "objects") {
      const typical = section === "typical", verdict = typical || section === "doubtful" ? null : section;
      const rank = ({ item }) => (typical ? -item.chance : Math.abs(item.chance - least()));
      return first(this.members(category)
        .filter(({ item }) => item.verdict === verdict && (!typical || item.chance >= least()))
        .sort((a, b) => rank(a) - rank(b)));
    }
    overview = content.overview;
    const found = (id) => this.members(id).filter(({ item }) => !item.verdict && item.chance >= least()).length;
    return {
      ...overview,
      categories: overview.categories.map((each) => ({ ...each, found: found(each.id) })),
      lists: Object.fromEntries(Object.entries(this.lists).map(([own, test]) => [own, content.photos.filter(test).length])),
    };
  },
};
