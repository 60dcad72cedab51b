require ["copy", "environment", "imapsieve", "variables", "vnd.dovecot.pipe"];

# To delete junk is not to rescue it.
if environment :is "imap.mailbox" ["Junk", "Trash", "Deleted Items", "Deleted Messages"] {
  stop;
}
if environment :matches "imap.user" "*" {
  pipe :copy "report" ["ham", "${1}"];
}
