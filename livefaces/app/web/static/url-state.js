// The selected dates and filters, stored in the page's query string so that a reload or a bookmark restores them.

/** Return an object with those query parameters in `names` that are set. */
export function getQueryParameters(...names) {
  const entries = [...new URLSearchParams(location.search)];
  return Object.fromEntries(entries.filter(([name]) => names.includes(name)));
}

/** Return the page's URL with `parameters` and `hash`, keeping its other parameters. An empty value removes one. */
export function buildPageUrl(parameters, hash = location.hash) {
  const url = Object.assign(new URL(location), { hash });
  for (const [name, value] of Object.entries(parameters)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

/** Write `parameters` to the page's URL without adding a history entry. */
export function setQueryParameters(parameters) {
  history.replaceState(null, "", buildPageUrl(parameters));
}

/** Call `onChange` with the name and value of each changed field of `form`, except a date that is still being typed. */
export function watchFilters(form, onChange) {
  form.onsubmit = (event) => event.preventDefault();
  form.onchange = ({ target }) => {
    if (!(target.validity.rangeUnderflow || target.validity.badInput)) onChange({ [target.name]: target.value });
  };
}
