//! Keeps a walk over a provider's pages from going on for ever.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hasher},
};

use crate::{ErrorClass, Page, ProviderError};

/// The most resources in one listing, counting those that come twice.
const MAX_RESOURCES: usize = 250_000;
/// The most empty pages in a row.
const MAX_EMPTY_PAGES: usize = 20;
/// How often the last page may move further away while a list is read.
const MAX_GROWTH: usize = 20;

/// Checks the pages of one listing as they arrive. After an error, none of the listing may be used.
#[derive(Debug, Default)]
pub struct Pager {
    pages: usize,
    resources: usize,
    empty_in_a_row: usize,
    cursors: HashSet<String>,
    /// How often each page has come, by the hash of its IDs.
    contents: HashMap<u64, u8>,
    previous: Option<u64>,
}

fn endless(cause: &str) -> ProviderError {
    let message = format!("the listing does not end: {cause}; check `endpoint`, and any proxy before it");
    ProviderError::new(ErrorClass::Unavailable, message)
}

fn ids(page: &Page) -> impl Iterator<Item = &String> {
    page.resources.iter().map(|one| &one.id).chain(page.unreadable.iter().map(|one| &one.id))
}

impl Pager {
    /// The most pages in one listing. At 50 to a page, they hold more resources than a manifest can.
    pub const MAX_PAGES: usize = 2500;

    /// Checks the next page, before its cursor is followed.
    pub fn check(&mut self, page: &Page) -> Result<(), ProviderError> {
        let count = page.resources.len() + page.unreadable.len();
        self.pages += 1;
        self.resources += count;
        self.empty_in_a_row = if count == 0 { self.empty_in_a_row + 1 } else { 0 };
        if self.is_repeat(page) {
            return Err(endless("the same page comes again"));
        }
        let Some(cursor) = &page.next else { return Ok(()) };
        if !self.cursors.insert(cursor.clone()) {
            return Err(endless("a page leads back to an earlier one"));
        }
        if self.empty_in_a_row >= MAX_EMPTY_PAGES {
            return Err(endless(&format!("{MAX_EMPTY_PAGES} pages in a row are empty")));
        }
        if self.resources > MAX_RESOURCES {
            return Err(endless(&format!("it passes the limit of {MAX_RESOURCES} resources")));
        }
        Self::check_last_page(self.pages + 1, 0)
    }

    /// Checks the number of the last page as an API announces it, which has risen `growth` times in this walk.
    pub fn check_last_page(last: usize, growth: usize) -> Result<(), ProviderError> {
        if last > Self::MAX_PAGES {
            return Err(endless(&format!("it passes the limit of {} pages", Self::MAX_PAGES)));
        }
        if growth > MAX_GROWTH {
            return Err(endless("its last page keeps moving away"));
        }
        Ok(())
    }

    /// A walk that looks for the last page and then turns back sees some pages twice, but not in a row.
    fn is_repeat(&mut self, page: &Page) -> bool {
        if ids(page).next().is_none() {
            self.previous = None;
            return false;
        }
        let mut hasher = DefaultHasher::new();
        for id in ids(page) {
            std::hash::Hash::hash(id, &mut hasher);
        }
        let hash = hasher.finish();
        let times = self.contents.entry(hash).or_default();
        *times = times.saturating_add(1);
        self.previous.replace(hash) == Some(hash) || *times > 2
    }

    /// Follows the cursors that `fetch` gives, and returns all the pages as one.
    pub async fn collect<F>(mut fetch: impl FnMut(Option<String>) -> F) -> Result<Page, ProviderError>
    where
        F: Future<Output = Result<Page, ProviderError>>,
    {
        let mut pager = Self::default();
        let mut pages = Vec::new();
        let mut cursor = None;
        loop {
            let mut page = fetch(cursor).await?;
            pager.check(&page)?;
            cursor = page.next.take();
            pages.push(page);
            if cursor.is_none() {
                return Ok(Self::merge(pages));
            }
        }
    }

    /// `pages` as one. What is on several is taken from the last of them.
    pub fn merge(mut pages: Vec<Page>) -> Page {
        let mut later = HashSet::new();
        for page in pages.iter_mut().rev() {
            page.resources.retain(|one| !later.contains(&one.id));
            page.unreadable.retain(|one| !later.contains(&one.id));
            later.extend(ids(page).cloned());
        }
        let mut all = Page::default();
        for page in pages {
            all.resources.extend(page.resources);
            all.unreadable.extend(page.unreadable);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Resource;

    /// How many pages are read before the error, and the error. `page` gives each one's IDs and cursor.
    fn walk(page: impl Fn(usize) -> (Vec<usize>, usize)) -> (usize, String) {
        let mut pager = Pager::default();
        for number in 1.. {
            let (ids, next) = page(number);
            let resources = ids.iter().map(|id| Resource::new(id.to_string(), "", "")).collect();
            if let Err(error) = pager.check(&Page::new(resources, Some(next.to_string()))) {
                return (number, error.message);
            }
        }
        unreachable!()
    }

    #[test]
    fn each_sort_of_endless_listing_ends_as_soon_as_it_shows() {
        for ((pages, message), wanted, cause) in [
            (walk(|n| (vec![n], 1)), 2, "leads back"),
            (walk(|n| (vec![n], n % 3)), 4, "leads back"),
            (walk(|n| (vec![7], n)), 2, "the same page"),
            (walk(|n| (vec![n % 2], n)), 5, "the same page"),
            (walk(|n| (Vec::new(), n)), 20, "are empty"),
            (walk(|n| (vec![n], n)), 2500, "limit of 2500 pages"),
            (walk(|n| ((n * 10_000..(n + 1) * 10_000).collect(), n)), 26, "limit of 250000 resources"),
        ] {
            assert!(pages == wanted && message.contains(cause), "{pages}: {message}");
        }
    }
}
