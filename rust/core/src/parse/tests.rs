use super::*;
use crate::Result;
use crate::job::unwatched;

fn read(text: &[u8], block_size: usize, threads: usize) -> Result<SparseFile> {
    let open = || decompressed(text, text.len() as u64);
    let reader =
        SparseReader { open: &open, block_size, length: 1, first_line: 1, text_heads: true };
    unwatched(threads, |context| reader.read(context))
}

#[test]
fn blocks_and_threads_change_nothing() {
    let pieces: [&[u8]; 16] = [
        b"1",
        b"-1 ",
        b" 2:0.5",
        b" 7:1",
        b" cost:3",
        b" a:2",
        b"\n",
        b"\n1",
        b"\r\n2",
        b"\r",
        b" #kernml c",
        b",",
        b" qid:3",
        b":",
        b"\xff",
        b"\n0 ",
    ];
    let (mut state, mut loaded) = (1u64, 0);
    for _ in 0..3000 {
        let mut text = Vec::new();
        for _ in 0..8 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            text.extend(pieces[(state >> 60) as usize]);
        }
        match (read(&text, 1 << 16, 1), read(&text, 1 + state as usize % 5, 2)) {
            (Ok(whole), Ok(cut)) => {
                assert!(whole.matrix == cut.matrix && whole.queries == cut.queries);
                assert!(whole.extras == cut.extras);
                let (Heads::Text(a, at), Heads::Text(b, bt)) = (whole.heads, cut.heads) else {
                    panic!("heads were asked for as text");
                };
                assert_eq!((a, at), (b, bt));
                loaded += 1;
            }
            (whole, cut) => assert!(whole.is_err() && cut.is_err(), "{text:?}"),
        }
    }
    assert!(loaded > 100);
}

#[test]
fn the_earliest_fault_is_reported() {
    let text = ["1 1:1\n".repeat(500), "1 x\n".into(), "1 1:y\n".repeat(500)].concat();
    let error = read(text.as_bytes(), 16, 4).err().unwrap();
    assert_eq!(error.to_string(), "line 501: expected feature:value, got 'x'");
}

#[test]
fn no_changed_bit_reads_back_as_other_data() {
    let text = b"1 2:3 4:0.25\n-1 1:7\n";
    for format in ["gz", "bz2", "xz", "zst"] {
        let stream = unwatched(1, |context| compress(text, format, context)).unwrap();
        for bit in 0..8 * stream.len() {
            let mut changed = stream.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            if let Ok(file) = read(&changed, 64, 1) {
                assert!(file.matrix == read(text, 64, 1).unwrap().matrix, "{format}, bit {bit}");
            }
        }
    }
}

#[test]
fn every_compression_reads_back() {
    for format in ["gz", "bz2", "xz", "zst"] {
        let stream = unwatched(1, |context| compress(b"1 2:3\n", format, context)).unwrap();
        assert_eq!(read(&stream.repeat(2), 4, 1).unwrap().matrix.len(), 2);
        let error = read(&stream[..stream.len() - 3], 4, 1).err().unwrap();
        assert!(error.to_string().contains("truncated"), "{error}");
    }
}
