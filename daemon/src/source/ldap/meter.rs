//! How many bytes a connection has received. ldap3 buffers a message of any length, and this is the only way to see
//! it grow.

#![allow(unsafe_code)]

use std::net::TcpStream;
use std::os::fd::AsRawFd;

/// Where `tcpi_bytes_received` lies in the kernel's `struct tcp_info`, in 64-bit words. glibc's copy ends before it.
const BYTES_RECEIVED: usize = 16;

/// 0 if the kernel does not say.
pub fn bytes_received(socket: &TcpStream) -> u64 {
    let mut info = [0_u64; BYTES_RECEIVED + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (descriptor, buffer) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the descriptor is open, and the kernel writes at most `length` bytes, which is the size of `info`.
    unsafe { libc::getsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_INFO, buffer, &raw mut length) };
    info[BYTES_RECEIVED]
}
