"""A program that prints the credentials of an AWS profile as JSON.

Rust's threads run it to renew them, since they must never wait for the trainer's interpreter.
"""

import json
import sys


def main(profile: str) -> None:
    import botocore.session

    try:
        found = botocore.session.Session(profile=profile).get_credentials().get_frozen_credentials()
    except Exception as error:
        said = " ".join(str(error).split())
        sys.exit(f"the AWS profile {profile!r} gave no credentials: {said}")
    print(json.dumps({"key": found.access_key, "secret": found.secret_key, "token": found.token}))


if __name__ == "__main__":
    main(sys.argv[1])
