//! Mutual TLS with a SPIFFE X.509 certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use crate::{
    error::{Error, Result},
    text,
};

/// A client certificate and key for mutual TLS, with the rules for checking the server's
/// certificate.
pub struct TlsIdentity {
    /// A digest of all the identity's parts, so that no connection is reused after one is rotated.
    pub(super) digest: String,
    pub(super) tls: ClientConfig,
}

impl TlsIdentity {
    /// Builds an identity from PEM text. The server's certificate must be signed under `bundle`,
    /// and must contain `server_id`, or the host's name if that is `None`.
    pub fn new(chain: &str, key: &str, bundle: &str, server_id: Option<&str>) -> Result<Self> {
        let certificates = |name: &str, pem: &str| {
            let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
            let missing = || Error::usage(format!("its {name} contains no PEM certificate"));
            all.ok().filter(|all| !all.is_empty()).ok_or_else(missing)
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("bundle_file", bundle)?);
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| Error::usage("its key_file contains no unencrypted PEM key"))?;
        let provider = provider();
        let verifier = SpiffeVerifier {
            roots,
            server_id: server_id.map(String::from),
            algorithms: provider.signature_verification_algorithms,
        };
        let mismatched = Error::usage("its key_file does not match its cert_file");
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(Error::wrap)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_auth_cert(certificates("cert_file", chain)?, private)
            .map_err(|error| mismatched.because(error))?;
        let digest = text::digest([chain, key, bundle, server_id.unwrap_or_default()].join("\0"));
        Ok(Self { digest, tls })
    }
}

/// Returns the cryptography that all of weir's TLS uses.
pub(super) fn provider() -> CryptoProvider {
    crypto::aws_lc_rs::default_provider()
}

#[derive(Debug)]
struct SpiffeVerifier {
    roots: RootCertStore,
    server_id: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SpiffeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let Self { roots, algorithms, .. } = self;
        verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms.all)?;
        let leaf = webpki::EndEntityCert::try_from(certificate)
            .map_err(|_| CertificateError::BadEncoding)?;
        let id = leaf.valid_uri_names().next();
        let problem = match (&self.server_id, id) {
            (Some(wanted), _) if id == Some(wanted) => return Ok(ServerCertVerified::assertion()),
            (Some(wanted), _) => {
                let id = id.unwrap_or("missing");
                format!("the server's SPIFFE ID is {id}, but should be {wanted}")
            }
            (None, Some(id)) if verify_server_name(&parsed, name).is_err() => {
                format!("the server's SPIFFE ID is {id}; if that is right, give it as `server_id`")
            }
            (None, _) => {
                return verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion());
            }
        };
        Err(rustls::Error::General(problem))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
