//! The words of a text, alone or several in a row.

use crate::Result;
use std::collections::VecDeque;
use unicode_segmentation::UnicodeSegmentation;

/// Calls `count` with each run of `length` words, in lower case and with spaces between them.
///
/// Words are Unicode's (UAX 29), parted also at apostrophes and ASCII punctuation.
pub(super) fn walk(
    text: &str,
    length: usize,
    name: &mut Vec<u8>,
    mut count: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut sizes = VecDeque::new();
    let mut push = |word: &str| {
        if !name.is_empty() {
            name.push(b' ');
        }
        let start = name.len();
        name.extend_from_slice(word.as_bytes());
        name[start..].make_ascii_lowercase();
        if length == 1 {
            return count(name).map(|()| name.clear());
        }
        sizes.push_back(word.len() + 1);
        if sizes.len() == length {
            count(name)?;
            name.drain(..sizes.pop_front().unwrap_or_default());
        }
        Ok(())
    };
    let parts = |letter: char| letter == '’' || letter.is_ascii() && !letter.is_alphanumeric();
    if text.is_ascii() {
        return text.split(parts).filter(|word| !word.is_empty()).try_for_each(push);
    }
    let lower = text.to_lowercase();
    lower.split(parts).flat_map(|part| part.unicode_words()).try_for_each(&mut push)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(text: &str, length: usize) -> Vec<String> {
        let mut found = Vec::new();
        let keep = |name: &[u8]| {
            found.push(String::from_utf8(name.to_vec()).unwrap());
            Ok(())
        };
        walk(text, length, &mut Vec::new(), keep).unwrap();
        found
    }

    #[test]
    fn words_do_not_depend_on_case_punctuation_or_the_rest_of_the_text() {
        assert_eq!(runs("Don't  STOP.3d_x", 1), ["don", "t", "stop", "3d", "x"]);
        assert_eq!(runs("Don’t «ÉTÉ» 猫犬 हिन्दी", 1), ["don", "t", "été", "猫", "犬", "हिन्दी"]);
        assert_eq!(runs("a bb, c", 2), ["a bb", "bb c"]);
        assert!(runs("a bb", 3).is_empty());
    }
}
