//! Mutual TLS with a SPIFFE X.509 document.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::Failure;
use crate::{error::Result, text};

pub struct Identity {
    /// Changes with any of its parts, so that no connection outlasts a rotation.
    pub(super) digest: String,
    pub(super) tls: ClientConfig,
}

impl Identity {
    /// From PEM text. The server must be signed under `bundle`, and have `server_id` or else its host's name.
    pub fn new(chain: &str, key: &str, bundle: &str, server_id: Option<&str>) -> Result<Self> {
        let certificates = |name: &str, pem: &str| {
            let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
            let missing = || Failure::usage(format!("its {name} holds no PEM certificate"));
            all.ok().filter(|all| !all.is_empty()).ok_or_else(missing)
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("bundle_file", bundle)?);
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| Failure::usage("its key_file holds no unencrypted PEM key"))?;
        let provider = provider();
        let verifier = Verifier {
            roots,
            server_id: server_id.map(String::from),
            algorithms: provider.signature_verification_algorithms,
        };
        let mismatched = Failure::usage("its key_file does not go with its cert_file");
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(Failure::wrap)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_auth_cert(certificates("cert_file", chain)?, private)
            .map_err(|error| mismatched.because(error))?;
        Ok(Self {
            digest: text::digest([chain, key, bundle, server_id.unwrap_or_default()].join("\0")),
            tls,
        })
    }
}

pub(super) fn provider() -> CryptoProvider {
    crypto::aws_lc_rs::default_provider()
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    server_id: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        let leaf =
            webpki::EndEntityCert::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
        let id = leaf.valid_uri_names().next();
        let problem = match (&self.server_id, id) {
            (Some(wanted), _) if id == Some(wanted) => return Ok(ServerCertVerified::assertion()),
            (Some(wanted), _) => {
                format!("the server is {}, and not {wanted}", id.unwrap_or("without a SPIFFE ID"))
            }
            (None, Some(id)) if verify_server_name(&parsed, name).is_err() => {
                format!("the server is {id}; if that is right, give it as `server_id`")
            }
            (None, _) => {
                return verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion());
            }
        };
        Err(Error::General(problem))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
